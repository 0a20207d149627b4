import "./summation.css";
import { useState } from "preact/hooks";
import { Prose } from "../../components/answer";
import { useRequest } from "../../components/hooks";
import { Note, Pending } from "../../components/note";
import type { DataSource, ViewProps } from "../../protocol";
import { firstPosition, indexOf, orderAt, type Picture, type SummationData } from "./data";
import { colourOf, OrderMap } from "./map";
import { Branch } from "./tree";

export function SummationView({ data, source }: ViewProps<SummationData>) {
  const isMissing = data.orders.length > 0 && !data.picture;
  const answer = useRequest<Picture>(source, "picture", isMissing ? {} : undefined);
  const picture = data.picture ?? answer.value;
  return (
    <div class="stack answer summation">
      <Note tone={data.tone}>{data.headline}</Note>
      {picture && <Orders picture={picture} exact={data.exact} source={source} />}
      {!picture && data.orders.map((words) => <p key={words}>{words}</p>)}
      {isMissing && !picture && <Pending answer={answer} />}
      {data.notes.map((note) => (
        <p key={note} class="muted">
          <Prose text={note} />
        </p>
      ))}
    </div>
  );
}

function Orders(props: { picture: Picture; exact: boolean; source: DataSource }) {
  const { picture, exact, source } = props;
  const { shape, orders, patterns } = picture;
  const [position, setPosition] = useState(0);
  const choose = (at: number) => {
    setPosition(at);
    source.select({ index: indexOf(shape, at) });
  };
  const chosen = orderAt(picture, position);
  const root = orders[chosen]?.root ?? 0;
  const total = patterns[root]?.size ?? 1;
  const isMapped = shape.some((length) => length > 1);
  return (
    <>
      <div class="orders">
        {isMapped && (
          <figure class="stack">
            <OrderMap picture={picture} chosen={position} onChoose={choose} />
            <figcaption class="muted">Result of shape ({shape.join(", ")})</figcaption>
          </figure>
        )}
        <div class="legend">
          {orders.map(({ words }, order) => (
            <button
              key={order}
              type="button"
              aria-pressed={order === chosen}
              onClick={() => choose(firstPosition(picture, order))}
            >
              <span class="swatch" style={{ background: colourOf(order) }} />
              <span>{words}</span>
            </button>
          ))}
        </div>
      </div>
      <section class="tree" aria-label="Tree of additions" style={{ "--order": colourOf(chosen) }}>
        <div class="branch heading">
          <div>
            <b>Additions{isMapped && ` at [${indexOf(shape, position).join(", ")}]`}</b>
            {!exact && <span class="unproven"> do not replay the real result</span>}
          </div>
          <span class="muted">terms</span>
          <span class="ends muted">
            <span>0</span>
            <span>{total - 1}</span>
          </span>
        </div>
        <Branch
          key={chosen}
          {...{ picture, total }}
          tree={{ pattern: root, first: 0 }}
          depth={0}
          leads
        />
      </section>
    </>
  );
}
