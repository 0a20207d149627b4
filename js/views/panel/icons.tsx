const PATHS = {
  pin: "M5.5 2h5M6.5 2v4L4 9.5h8L9.5 6V2M8 9.5V14",
  close: "M4 4l8 8M12 4l-8 8",
  out: "M7 3.5H3v9.5h9.5V9M9.5 2.5h4v4M13.5 2.5l-6 6",
  refresh: "M13 8a5 5 0 1 1-1.5-3.6M12 1.5v3.3H8.7",
  fold: "M6 4l4 4-4 4",
};

export function Icon({ name }: { name: keyof typeof PATHS }) {
  return (
    <svg class="panel-icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}

export function IconButton(props: {
  icon: keyof typeof PATHS;
  label: string;
  onClick(): void;
  tabIndex?: number;
}) {
  return (
    <button
      type="button"
      class="panel-button"
      title={props.label}
      aria-label={props.label}
      tabIndex={props.tabIndex}
      // After the first click of two, another line's button may lie under the pointer.
      onClick={(event) => event.detail < 2 && props.onClick()}
    >
      <Icon name={props.icon} />
    </button>
  );
}
