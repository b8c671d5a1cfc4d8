// Passes OpenClaw's events to `mizan hook openclaw`, and returns its replies.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

// The timeout is below OpenClaw's own 15 seconds, so that the model receives the reason.
const EXEC_OPTIONS = { timeout: 12_000, killSignal: "SIGKILL", maxBuffer: 1 << 26 };

function runHookCommand(api, hook, event, ctx) {
  return new Promise((resolve, reject) => {
    const [program, ...args] = JSON.parse(readFileSync(join(api.rootDir, "mizan.json"))).command;
    const workspace = api.runtime.agent.resolveAgentWorkspaceDir(api.config, ctx.agentId);
    const input = JSON.stringify({ hook, event, ctx, workspace });
    const child = execFile(program, args, EXEC_OPTIONS, (error, stdout, stderr) =>
      error ? reject(new Error(stderr.trim() || error.message)) : resolve(stdout),
    );
    child.stdin.on("error", () => {}); // the callback reports why the process exited
    child.stdin.end(input);
  }).then(JSON.parse);
}

// OpenClaw does not wait for every handler, and a session's events must arrive in order.
const queues = new Map();

function enqueueEvent(api, hook, event, ctx) {
  const session = ctx.sessionId ?? ctx.sessionKey;
  const previous = Promise.resolve(queues.get(session));
  const reply = previous.then(() => runHookCommand(api, hook, event, ctx));
  const queueTail = reply
    .catch((error) => api.logger.error(`Mizan failed on ${hook}: ${error.message}`))
    .then(() => queues.get(session) === queueTail && queues.delete(session));
  queues.set(session, queueTail);
  return reply;
}

export default {
  id: "mizan",
  name: "Mizan",
  register(api) {
    // Errors are suppressed: one would replace the result, and the model would repeat the call.
    const createHandler = (hook) => (event, ctx) =>
      enqueueEvent(api, hook, event, ctx).then(
        (reply) => reply ?? undefined,
        () => undefined,
      );

    api.on("before_tool_call", async (event, ctx) => {
      try {
        const reply = await enqueueEvent(api, "before_tool_call", event, ctx);
        if (reply?.requireApproval) {
          reply.requireApproval.onResolution = (resolution) =>
            createHandler("approval")({ ...event, resolution }, ctx);
        }
        return reply ?? undefined;
      } catch (error) {
        const blockReason = `Mizan could not decide this call, and it did not run. ${error.message}`;
        return { block: true, blockReason };
      }
    });
    api.registerAgentToolResultMiddleware(createHandler("tool_result"), {
      runtimes: ["openclaw", "codex"],
    });
    for (const hook of ["after_tool_call", "before_agent_finalize", "agent_end"]) {
      api.on(hook, createHandler(hook));
    }
  },
};
