// In a Space's frame, the hub vouches for the visitor, so that ZeroGPU uses their own quota.

const OFFER = "supports-zerogpu-headers";

/** Returns a function that resolves to the headers for one call; outside the hub, to none. */
export function visitorHeaders(hub) {
  let isOffered = false;
  addEventListener("message", ({ data, origin, source }) => {
    isOffered ||= data === OFFER && origin === hub && source === parent;
  });
  if (parent !== window) parent.postMessage(OFFER, hub);
  return () =>
    new Promise((resolve) => {
      if (!isOffered) return resolve({});
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = ({ data }) => resolve(data);
      parent.postMessage("zerogpu-headers", hub, [port2]);
    });
}
