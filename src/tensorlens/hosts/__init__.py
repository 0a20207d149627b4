"""Where results are shown: magics, widgets and static pages."""
