import { LabIcon } from "@jupyterlab/ui-components";

export const icon = new LabIcon({
  name: "tensorlens:panel",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" width="16" viewBox="0 0 24 24">
    <path class="jp-icon3 jp-icon-selectable" fill="#616161" fill-rule="evenodd" d="M2 2h5v5H2zM8.5 2h5v5h-5zM15 2h5v5h-5z
      M2 8.5h5v5H2zM2 15h5v5H2zM14.5 8.5a6 6 0 1 0 3.3 11l3.7 3.7 1.7-1.7-3.7-3.7
      a6 6 0 0 0-5-9.3zm0 2.2a3.8 3.8 0 1 1 0 7.6 3.8 3.8 0 0 1 0-7.6z"/></svg>`,
});
