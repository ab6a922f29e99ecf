/** @import { Page } from "./types.js" */

/** Unpacks the document that is embedded in the page. @returns {Promise<Page>} */
export async function loadPage() {
  const carrier = document.getElementById("document");
  const binary = atob(carrier?.textContent ?? "");
  carrier?.remove();
  const packed = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) packed[at] = binary.charCodeAt(at);

  const unpacker = new DecompressionStream("gzip");
  const writer = unpacker.writable.getWriter();
  const written = writer.write(packed).then(() => writer.close());
  const [page] = await Promise.all([new Response(unpacker.readable).json(), written]);
  return page;
}
