// The page's connection to the worker. A request that exceeds the timeout is stopped by replacing the worker.

const TIMEOUT_SECONDS = 10;

export class Backend {
  #worker;
  #workerUrl;
  #queue = Promise.resolve();
  #onStatus;

  /** `onStatus` receives a message when the worker starts a download. */
  constructor(onStatus) {
    this.#onStatus = onStatus;
    // A worker from a blob inherits the page's Content Security Policy, so the code that it runs reaches no other origin.
    const script = `import ${JSON.stringify(new URL("worker.js", import.meta.url))};`;
    this.#workerUrl = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    this.#startWorker();
  }

  #startWorker() {
    this.#worker?.terminate();
    this.#worker = new Worker(this.#workerUrl, { type: "module" });
  }

  /** Call a method of the Python Session after all earlier calls. Rejects on a timeout or an unexpected exception. */
  call(method, methodArguments = {}) {
    const result = this.#queue.then(() => this.#send({ method, arguments: methodArguments }));
    this.#queue = result.catch(() => {});
    return result;
  }

  #send(request) {
    const { promise, resolve, reject } = Promise.withResolvers();
    let timer;
    const restart = (message) => {
      clearTimeout(timer);
      this.#startWorker();
      reject(new Error(message));
    };
    const timeoutMessage = `the code was stopped after ${TIMEOUT_SECONDS} seconds; check it for an endless loop`;
    this.#worker.onerror = () => restart("Python could not be started in this browser");
    this.#worker.onmessage = ({ data }) => {
      // Repeated `isRunning` messages do not extend the timeout.
      if (data.isRunning) {
        timer ??= setTimeout(restart, 1000 * TIMEOUT_SECONDS, timeoutMessage);
        return;
      }
      timer = clearTimeout(timer);
      if (data.status) this.#onStatus(data.status);
      else if (data.error) restart(data.error);
      else resolve(data.reply);
    };
    this.#worker.postMessage(request);
    return promise;
  }
}
