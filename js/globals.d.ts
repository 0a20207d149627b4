declare module "*.css";

/** Every imported stylesheet, put here by build.mjs so that it can go into a shadow root. */
declare const TENSORLENS_STYLES: string;
