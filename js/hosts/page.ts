import { mount } from "../mount";
import { type Saved, savedSource } from "../saved/source";
import type { Stored } from "../saved/values";

/** Replaces each script-free section of an exported page with the view of its embedded data. */
export function mountPage(page: Document): void {
  const json = page.getElementById("saved")?.textContent ?? "";
  const { results, arrays }: { results: Saved[]; arrays: Stored[] } = JSON.parse(json);
  for (const [i, section] of page.querySelectorAll<HTMLElement>("main > section").entries()) {
    const saved = results[i];
    if (!saved) continue;
    section.replaceChildren();
    mount(section, savedSource(saved, arrays));
  }
}
