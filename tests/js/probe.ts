// Answers the tests' questions about the front end's pure functions: JSON in, JSON out.

import { readFileSync } from "node:fs";
import { neighbour } from "../../js/formats/encoding";
import { elementText, NOTATIONS, readBits } from "../../js/formats/text";
import { savedSource } from "../../js/saved/source";
import { box, parse, spell, whole } from "../../js/views/array/slice";

const answers = {
  texts({ bytes, format }) {
    const raw = Buffer.from(bytes, "base64");
    return Array.from({ length: raw.length / format.size / format.parts }, (_, i) => {
      const bits = readBits(raw, i, format);
      return NOTATIONS.map((notation) => elementText(bits, format, notation));
    });
  },
  neighbours({ bytes, format }) {
    const raw = Buffer.from(bytes, "base64");
    return Array.from({ length: raw.length / format.size }, (_, i) =>
      [-1n, 1n].map((direction) => {
        const next = neighbour(readBits(raw, i, format)[0], format.encoding, direction);
        return next ? [elementText([next.bits], format, "exact"), next.gap ?? null] : null;
      }),
    );
  },
  page({ page, requests }) {
    const source = savedSource(page.results[0], page.arrays);
    const ask = ([method, params, options]) =>
      source.request(method, params, options).catch((error) => error.message);
    return Promise.all(requests.map(ask));
  },
  slices({ texts, shape }) {
    return texts.map((text) => {
      try {
        const slice = parse(text, shape, whole(shape, [null, 0]));
        return { ranges: box(slice), spelled: spell(box(slice), slice.axes, shape).join(", ") };
      } catch (error) {
        return error.message;
      }
    });
  },
};

const answer = answers[process.argv[2]](JSON.parse(readFileSync(0, "utf8")));
Promise.resolve(answer).then((value) => console.log(JSON.stringify(value)));
