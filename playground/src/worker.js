// Runs the Python backend in Pyodide. It answers one request at a time, and posts `isRunning` around Python's work.

const resolveUrl = (path) => new URL(path, import.meta.url).href;

async function fetchFile(path) {
  const response = await fetch(resolveUrl(path));
  if (!response.ok) throw new Error(`${path} could not be loaded: HTTP status ${response.status}`);
  return response;
}

async function startPython() {
  const ignoreOutput = () => {};
  const [pyodide, archive, { wheels }] = await Promise.all([
    import(resolveUrl("pyodide/pyodide.mjs")).then((module) =>
      module.loadPyodide({ stdout: ignoreOutput, stderr: ignoreOutput }),
    ),
    fetchFile("python.zip").then((response) => response.arrayBuffer()),
    fetchFile("manifest.json").then((response) => response.json()),
  ]);
  pyodide.unpackArchive(archive, "zip", { extractDir: pyodide.pyimport("sysconfig").get_path("purelib") });
  const session = pyodide.pyimport("playground_backend").Session(pyodide.toPy(Object.keys(wheels)));

  async function loadModule(name) {
    const loaded = await pyodide.loadPackage(resolveUrl(wheels[name]), { messageCallback: ignoreOutput });
    if (!loaded.length) throw new Error(`${wheels[name]} could not be loaded`);
    session.mark_loaded(name);
  }
  return { session, loadModule };
}

const python = startPython();

async function handleRequest(request) {
  const { session, loadModule } = await python;
  for (;;) {
    postMessage({ isRunning: true });
    const reply = JSON.parse(session.handle_request(JSON.stringify(request)));
    if (!reply.missingModules) return reply;
    postMessage({ isRunning: false, status: `Loading ${reply.missingModules.join(" and ")}…` });
    for (const name of reply.missingModules) await loadModule(name);
  }
}

addEventListener("message", async ({ data: request }) => {
  try {
    postMessage({ reply: await handleRequest(request) });
  } catch (error) {
    postMessage({
      error: String(error?.message ?? error)
        .trim()
        .split("\n")
        .at(-1),
    });
  }
});
