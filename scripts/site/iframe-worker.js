// Adapts the search of Material for MkDocs. Its offline plug-in fetches a script from elsewhere, unless it is
// given one with "iframe-worker" in its name.
(() => {
  // A page that is opened from a folder may not start a worker, so the worker's script runs in a hidden frame.
  class FrameWorker extends EventTarget {
    constructor(url) {
      super();
      const frame = Object.assign(document.createElement("iframe"), {hidden: true});
      frame.srcdoc = `<script src="${new URL(url, location.href)}"></script>`;
      this.started = new Promise(resolve => {
        frame.onload = () => {
          frame.contentWindow.postMessage = data => this.dispatchEvent(new MessageEvent("message", {data}));
          resolve(frame.contentWindow);
        };
      });
      document.body.append(frame);
    }

    async postMessage(data) {
      (await this.started).dispatchEvent(new MessageEvent("message", {data}));
    }
  }

  // The search splits words at dashes, and reads one before a word as "without". So a flag also gets a
  // spelling without any: "--skip-bad" is "__skip_bad".
  const FLAG = /(?<![\w-])--\w[\w-]*/g;
  const asOneWord = flag => flag.replaceAll("-", "_");

  function indexWithFlags(index) {
    const flagsOf = doc => (doc.text.match(FLAG) ?? []).map(asOneWord).join(" ");
    return {
      ...index,
      config: {...index.config, fields: {...index.config.fields, flags: {boost: 1}}},
      docs: index.docs.map(doc => ({...doc, flags: flagsOf(doc)})),
    };
  }

  // A result must have the flag. Its words are searched for too, so that the excerpt shows them.
  function queryWithFlags(query) {
    return query.replace(FLAG, flag => `+${asOneWord(flag)}* ${flag.replaceAll("-", " ")}`);
  }

  window.Worker = class extends (location.protocol === "file:" ? FrameWorker : Worker) {
    postMessage(message) {
      const withFlags = typeof message.data === "string" ? queryWithFlags : indexWithFlags;
      super.postMessage({...message, data: withFlags(message.data)});
    }
  };
})();
