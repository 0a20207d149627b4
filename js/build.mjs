// Builds the front end. In src/tensorlens/static, views.js holds every view with its styles, and
// widget.js loads it. build/labextension is the prebuilt JupyterLab extension.

import { execFileSync } from "node:child_process";
import { mkdir, mkdtemp, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { build } from "esbuild";

const STATIC = "src/tensorlens/static";
const EXTENSION = "build/labextension";
// A page that is loading may still ask for the scripts of an earlier build. A package must not
// carry them, so it is built with --clean.
const KEEP_OLD_MS = process.argv.includes("--clean") ? 0 : 3_600_000;
// The extension runs on JupyterLab's own copies of these, from JupyterLab 4.0 on.
const HOST_VERSIONS = {
  "@jupyterlab/services": "^7.0.0",
  "@jupyterlab/rendermime-interfaces": "^3.8.0",
  "@jupyterlab/coreutils": "^6.0.0",
};
const hostVersion = (name) =>
  HOST_VERSIONS[name] ?? (name.startsWith("@lumino/") ? "^2.0.0" : "^4.0.0");

/** A running kernel or server may read the file at any moment. */
async function save(path, content) {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(`${path}.${process.pid}`, content);
  await rename(`${path}.${process.pid}`, path);
}

/** Returns a comment with the licence of each package that has code in a bundle. */
async function notices(metafile) {
  const used = Object.values(metafile.outputs).flatMap((output) => Object.entries(output.inputs));
  const folders = used
    .filter(([, { bytesInOutput }]) => bytesInOutput)
    .map(([path]) => path.match(/.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0]);
  const texts = [];
  for (const folder of [".", ...[...new Set(folders)].filter(Boolean).sort()]) {
    const { name, version } = JSON.parse(await readFile(`${folder}/package.json`));
    const file = (await readdir(folder)).find((each) => /^licen[cs]e/i.test(each));
    if (!file) throw new Error(`${name} is bundled, and has no licence file`);
    texts.push(`${name} ${version}\n\n${(await readFile(`${folder}/${file}`, "utf8")).trim()}`);
  }
  // The script goes into HTML pages, where "<" could start a tag.
  return `/*!\n${texts.join("\n\n---\n\n").replace(/\*\/|[<>]/g, " ")}\n*/\n`;
}

async function bundle(entry, options) {
  const { outputFiles, metafile } = await build({
    entryPoints: [entry],
    bundle: true,
    minify: true,
    target: "es2022",
    outdir: "build",
    write: false,
    metafile: true,
    ...options,
  });
  const text = (end) => outputFiles.find((file) => file.path.endsWith(end))?.text;
  const styles = text(".css") ? `var TENSORLENS_STYLES=${JSON.stringify(text(".css"))};` : "";
  const imports = Object.values(metafile.outputs).flatMap((output) => output.imports);
  const licences = await notices(metafile);
  const script = licences + styles + text(".js");
  return { script, licences, imports: imports.map(({ path }) => path) };
}

async function buildExtension(stage) {
  const external = ["@jupyterlab/*", "@lumino/*"];
  const options = { format: "esm", external };
  const { script, licences, imports } = await bundle("js/lab/index.ts", options);
  const shared = imports.filter((name) => name.startsWith("@"));
  const table = (value) => Object.fromEntries(shared.map((name) => [name, value(name)]));
  const { name, version, description, license } = JSON.parse(await readFile("package.json"));
  const sharedPackages = table((name) => ({ requiredVersion: hostVersion(name) }));
  const jupyterlab = { extension: true, outputDir: "out", sharedPackages };
  const about = { name, version, description, license, main: "index.js" };
  const manifest = { ...about, dependencies: table(hostVersion), jupyterlab };
  await writeFile(`${stage}/index.js`, script);
  await writeFile(`${stage}/package.json`, JSON.stringify(manifest));
  const builder = "node_modules/@jupyter/builder/lib/build-labextension.js";
  const core = "node_modules/@jupyterlab/core-meta/core.package.json";
  execFileSync(process.execPath, [builder, "--core-package-file", core, stage], { stdio: "pipe" });
  // The builder minifies the script again, and cannot see which packages went into it.
  await writeFile(`${stage}/out/static/LICENSES.txt`, licences);
}

/** The scripts go first, since package.json names them. */
async function publishExtension(built) {
  const files = await readdir(`${built}/static`);
  for (const file of [...files.map((name) => `static/${name}`), "package.json"]) {
    await save(`${EXTENSION}/${file}`, await readFile(`${built}/${file}`));
  }
  const { name } = JSON.parse(await readFile("package.json"));
  const install = { packageManager: "python", packageName: name };
  await save(`${EXTENSION}/install.json`, JSON.stringify(install));
  for (const file of await readdir(`${EXTENSION}/static`)) {
    const path = `${EXTENSION}/static/${file}`;
    const written = (await stat(path).catch(() => undefined))?.mtimeMs;
    if (!files.includes(file) && Date.now() - written >= KEEP_OLD_MS)
      await rm(path, { force: true });
  }
}

await mkdir("build", { recursive: true });
const stage = await mkdtemp("build/stage-");
try {
  await buildExtension(stage);
  await publishExtension(`${stage}/out`);
} finally {
  await rm(stage, { recursive: true });
}
const widget = await bundle("js/hosts/loader.ts", { format: "esm" });
const views = await bundle("js/hosts/index.ts", { globalName: "tensorlens" });
await save(`${STATIC}/widget.js`, widget.script);
await save(`${STATIC}/views.js`, views.script); // last, since make takes it for the whole build
