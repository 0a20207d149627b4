// Builds src/tensorlens/static: views.js holds every view with its styles, widget.js loads it.

import { mkdir, rename, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const OUT = "src/tensorlens/static";
const options = { bundle: true, minify: true, target: "es2022", outdir: OUT, write: false };

async function save(name, text) {
  // A running kernel may read it at any moment.
  const draft = `${OUT}/.${name}.${process.pid}`;
  await writeFile(draft, text);
  await rename(draft, `${OUT}/${name}`);
}

const [views, widget] = await Promise.all([
  build({ ...options, entryPoints: ["js/hosts/index.ts"], globalName: "tensorlens" }),
  build({ ...options, entryPoints: ["js/hosts/loader.ts"], format: "esm" }),
]);
const output = (built, end) => built.outputFiles.find((file) => file.path.endsWith(end)).text;
const styles = `var TENSORLENS_STYLES=${JSON.stringify(output(views, ".css"))};`;

await mkdir(OUT, { recursive: true });
await save("widget.js", output(widget, ".js"));
await save("views.js", styles + output(views, ".js"));
