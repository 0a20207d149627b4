"""The kernel's end of the side panel. js/views/panel/data.ts declares what it answers."""
