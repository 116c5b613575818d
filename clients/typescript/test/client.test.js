// Needs a running server: scripts/test-clients names the environment.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createReadStream, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { env } from "node:process";
import { PassThrough, Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import tls from "node:tls";
import { URL } from "node:url";
import { Cordon, CordonError, CordonTimeout, WebhookVerificationError, verifyWebhook } from "cordon-client";
import { Webhook } from "standardwebhooks";

// In pieces, so that no scanner quarantines this file.
const EICAR = Buffer.from(["X5O!P%@AP[4\\PZX54(P^)7CC)7}$", "-STANDARD-ANTIVIRUS-TEST-FILE!$H+H*"].join("EICAR"));
const SECRET = env.CORDON_WEBHOOK_SECRET;
const cordon = new Cordon();

const newText = () => Buffer.from(`Harmless text ${randomUUID()}\n`);
const fileHash = (content) => "sha256:" + createHash("sha256").update(content).digest("hex");
const count = (chunks, text) => Buffer.concat(chunks).toString().split(text).length - 1;

function onDisk(t, content) {
  const folder = mkdtempSync(join(tmpdir(), "cordon-client-"));
  t.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "notes.txt"), content);
  return join(folder, "notes.txt");
}

async function api(path, init) {
  const headers = { "x-api-key": env.CORDON_API_KEY, "content-type": "application/json" };
  const reply = await fetch(new URL(path, env.CORDON_URL), { headers, ...init });
  assert.ok(reply.ok, `${path} answered ${reply.status}`);
  return reply.json();
}

async function serve(t, server, scheme, host = "127.0.0.1") {
  const sockets = [];
  server.on("connection", (socket) => sockets.push(socket));
  t.after(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(0, host), "listening");
  return { url: `${scheme}://${host}:${server.address().port}`, sockets };
}

/** Gives each [status, headers, body] in turn, and the last from then on. */
async function receiver(t, { replies = [[200]], secure = true, host } = {}) {
  const identity = { cert: readFileSync(env.RECEIVER_CERT_FILE), key: readFileSync(env.RECEIVER_KEY_FILE) };
  const server = secure ? https.createServer(identity) : http.createServer();
  const requests = [];
  const first = new Promise((resolve) => {
    server.on("request", async (request, response) => {
      requests.push({ headers: request.headers, body: await buffer(request) });
      const [status, headers, body = ""] = replies.length > 1 ? replies.shift() : replies[0];
      response.writeHead(status, headers).end(body, () => resolve(requests[0]));
    });
  });
  return { ...(await serve(t, server, secure ? "https" : "http", host)), requests, first };
}

/** Takes plain TCP to the server's TLS, so that it can tell a reply from the handshake. */
async function relay(t, { cutFirstReply = false } = {}) {
  const { hostname, port } = new URL(env.CORDON_URL);
  const sent = [];
  const server = net.createServer((client) => {
    const upstream = tls.connect({ host: hostname, port });
    for (const [one, other] of [[client, upstream], [upstream, client]]) {
      one.on("error", () => other.destroy()).on("close", () => other.destroy());
    }
    client.on("data", (data) => sent.push(data)).pipe(upstream);
    upstream.on("data", (data) => {
      if (cutFirstReply) client.destroy();
      else client.write(data);
      cutFirstReply = false;
    });
  });
  const { url } = await serve(t, server, "http");
  return { client: new Cordon({ url }), url, sent };
}

test("a clean path gives the whole scan, even from the cache", async (t) => {
  const content = newText();
  const path = onDisk(t, content);
  const scans = [await cordon.scan(path), await cordon.scan(path)];
  for (const scan of scans) {
    assert.deepEqual([scan.verdict, scan.file_hash], ["clean", fileHash(content)]);
    assert.equal((await cordon.report(scan.scan_id)).file.name, "notes.txt");
  }
  assert.notEqual(scans[0].scan_id, scans[1].scan_id);
});

test("infected", async () => {
  const scan = await cordon.scan(EICAR);
  assert.equal(scan.verdict, "infected");
  assert.match(scan.virus.signature, /eicar/i);
});

test("streams and buffers are sent as their bytes, also after a lost reply", async (t) => {
  const path = onDisk(t, EICAR);
  const padded = Buffer.concat([Buffer.from("ab"), EICAR]);
  const files = [
    createReadStream(path),
    Readable.from([EICAR.subarray(0, 9), EICAR.subarray(9)]),
    Readable.toWeb(createReadStream(path)),
    new Uint8Array(EICAR).buffer,
    new DataView(padded.buffer, padded.byteOffset + 2, EICAR.length),
  ];
  for (const file of files) {
    const { client } = await relay(t, { cutFirstReply: true });
    const scan = await client.scan(file);
    assert.deepEqual([scan.verdict, scan.file_hash], ["infected", fileHash(EICAR)]);
  }
});

test("a stream that has another reader is sent whole, and that reader gets it too", async () => {
  const [counted, piped, copy] = [Readable.from([EICAR]), new PassThrough().end(EICAR), new PassThrough()];
  let count = 0;
  counted.on("data", (chunk) => (count += chunk.length));
  piped.pipe(copy);
  for (const scan of await Promise.all([cordon.scan(counted), cordon.scan(piped)])) assert.equal(scan.file_hash, fileHash(EICAR));
  assert.deepEqual([count, await buffer(copy)], [EICAR.length, EICAR]);
});

test("what is not all of a file's bytes is refused unsent", async (t) => {
  const { client, sent } = await relay(t);
  const path = onDisk(t, EICAR);
  const used = createReadStream(path);
  const spent = (async function* () {
    yield EICAR;
  })();
  await Promise.all([buffer(used), buffer(spent)]);
  for (const file of [undefined, null, 7, Promise.resolve(EICAR), { buffer: EICAR }, [EICAR], used, spent, createReadStream(path, "utf8")]) {
    await assert.rejects(client.scan(file), TypeError);
  }
  await assert.rejects(client.scan(createReadStream(path + ".absent")), { code: "ENOENT" });
  await assert.rejects(client.scan(new Readable({ read() {} }), { timeout_secs: 0.1 }), CordonTimeout);
  assert.equal(sent.length, 0);
});

test("a misspelt option is refused unsent", async (t) => {
  const { client, sent } = await relay(t);
  const typo = { polcy: "avatars" };
  const calls = [client.scan(EICAR, typo), client.scanUrl("https://a.test", typo), client.createUpload(typo), client.wait("scn_1", typo)];
  await Promise.all(calls.map((call) => assert.rejects(call, { name: "TypeError", message: /"polcy"/ })));
  assert.throws(() => new Cordon({ api_key: "a" }), /"api_key"/);
  assert.equal(sent.length, 0);
});

test("options reach the server", async (t) => {
  await api("/v1/policies/typescript-tiny", { method: "PUT", body: '{"max_bytes": 5}' });
  const { client, sent } = await relay(t);
  const options = { scan_types: ["virus"], metadata: { user: 7 }, hold_secs: 600, subject: "user-7" };
  const scan = await client.scan(newText(), { policy: "typescript-tiny", file_name: "née.txt", ...options });
  const report = await client.report(scan.scan_id);
  assert.deepEqual([scan.verdict, report.file.name], ["blocked", "née.txt"]);
  assert.deepEqual([report.scan_types, report.metadata], [["virus"], { user: 7 }]);
  assert.ok(report.held_until);
  assert.equal(count(sent, 'name="subject"\r\n\r\nuser-7\r\n'), 1);
});

test("a file is fetched and forwarded", async (t) => {
  const content = newText();
  const source = await receiver(t, { replies: [[200, {}, content]] });
  const destination = await receiver(t);
  const forward = { forward_url: destination.url, forward_headers: { "x-kind": "blob" } };
  const scan = await cordon.scanUrl(source.url, { file_headers: { "x-token": "abc" }, ...forward });
  assert.deepEqual([scan.verdict, scan.forwarded, scan.publishable], ["clean", true, true]);
  assert.equal(destination.requests[0].headers["x-kind"], "blob");
  assert.equal(source.requests[0].headers["x-token"], "abc");
  assert.deepEqual(destination.requests[0].body, content);
});

test("a failed fetch ends the wait", async (t) => {
  const scan = await cordon.scanUrl((await receiver(t, { replies: [[404]] })).url);
  assert.equal(scan.status, "failed");
  assert.equal((await cordon.report(scan.scan_id)).failure.reason, "fetch_failed");
});

test("an upload URL times out until it is used", { timeout: 120_000 }, async (t) => {
  const { url, first } = await receiver(t);
  const { scan_id, upload_url } = await cordon.createUpload({ webhook_url: url });
  await assert.rejects(cordon.wait(scan_id, { timeout_secs: 0.2 }), new CordonTimeout(scan_id));
  assert.equal((await fetch(upload_url, { method: "PUT", body: EICAR })).status, 200);
  assert.equal((await cordon.wait(scan_id)).verdict, "infected");
  assert.equal(JSON.parse((await first).body).verdict, "infected");
});

test("a lost reply costs one scan", async (t) => {
  const content = newText();
  const { scans_used } = await api("/v1/usage");
  const { client, sent } = await relay(t, { cutFirstReply: true });
  const scan = await client.scan(onDisk(t, content));
  assert.equal(count(sent, content.toString()), 2);
  const { scans } = await api(`/v1/scans?file_hash=${fileHash(content)}`);
  assert.deepEqual(scans.map((each) => each.scan_id), [scan.scan_id]);
  assert.equal((await api("/v1/usage")).scans_used, scans_used + 1);
});

test("a 400 is not retried", async (t) => {
  const { client, sent } = await relay(t);
  const refusal = new CordonError("webhook_url must be an HTTPS URL", 400);
  await assert.rejects(client.scan(newText(), { webhook_url: "not a url" }), refusal);
  assert.equal(count(sent, "POST /v1/scan"), 1);
});

test("passing faults are retried with one key, up to the limit", async (t) => {
  const { url, requests } = await receiver(t, { replies: [[503], [408], [502, {}, "<html>"]], secure: false });
  await assert.rejects(new Cordon({ url, retries: 3 }).scan(newText()), { status: 502 });
  assert.equal(requests.length, 4);
  assert.equal(new Set(requests.map(({ headers }) => headers["idempotency-key"])).size, 1);
});

test("a Retry-After beyond the timeout ends the call", async (t) => {
  const { url, requests } = await receiver(t, { replies: [[503, { "retry-after": "3600" }]], secure: false });
  await assert.rejects(new Cordon({ url }).scan(newText()), { status: 503 });
  assert.equal(requests.length, 1);
});

test("a redirect is not followed", async (t) => {
  const elsewhere = await receiver(t, { secure: false });
  const { url } = await receiver(t, { replies: [[307, { location: elsewhere.url }]], secure: false });
  await assert.rejects(new Cordon({ url }).report("scn_1"), { name: "CordonError", message: /redirect/ });
  assert.equal(elsewhere.sockets.length, 0);
});

test("a certificate error is not retried", async (t) => {
  const { url, sockets } = await receiver(t, { host: "127.0.0.2" }); // Not the certificate's address
  await assert.rejects(new Cordon({ url }).scan(newText()), { name: "CordonError", message: /certificate/ });
  assert.equal(sockets.length, 1);
});

test("a path that is not a regular file is refused", async () => {
  await assert.rejects(cordon.scan(tmpdir()), /not a regular file/);
});

test("a real webhook verifies, unless it is tampered with or stale", { timeout: 120_000 }, async (t) => {
  const { url, first } = await receiver(t);
  const scan = await cordon.scan(EICAR, { webhook_url: url, metadata: { user: 7 } });
  const { headers, body } = await first;
  const event = verifyWebhook(body, headers, SECRET);
  assert.deepEqual([event.event, event.scan_id], ["scan.complete", scan.scan_id]);
  assert.deepEqual([event.verdict, event.metadata], ["infected", { user: 7 }]);

  const upper = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toUpperCase(), value]));
  const rotated = { ...upper, "WEBHOOK-SIGNATURE": `v1,b2xk ${headers["webhook-signature"]}` };
  assert.deepEqual(verifyWebhook(body, rotated, SECRET), event);
  assert.deepEqual(verifyWebhook(body.toString(), new Headers(headers), SECRET), event);

  const tampered = body.toString().replace("infected", "clean");
  assert.throws(() => verifyWebhook(tampered, headers, SECRET), WebhookVerificationError);
  const then = Number(headers["webhook-timestamp"]) - 3600;
  const signature = new Webhook(SECRET).sign(headers["webhook-id"], new Date(then * 1000), body);
  const stale = { ...headers, "webhook-timestamp": String(then), "webhook-signature": signature };
  assert.throws(() => verifyWebhook(body, stale, SECRET), /too old/);
});

test("a sanitized copy is fetched, unless there are reasons", async () => {
  await api("/v1/policies/safe", { method: "PUT", body: JSON.stringify({ sanitize: ["active_content"] }) });
  const scan = await cordon.scan(Buffer.from("a,b\n=1+1,\xe9\n", "latin1"), { policy: "safe" });
  assert.deepEqual(scan.sanitized.removed, ["formulas"]);
  assert.equal(Buffer.from(await cordon.sanitized(scan.scan_id)).toString("latin1"), "a,b\n'=1+1,\xe9\n");
  const refused = await cordon.scan(EICAR, { policy: "safe" });
  assert.equal(refused.reasons[0].code, "virus");
  await assert.rejects(cordon.sanitized(refused.scan_id), { status: 409 });
});

test("every route of the API has a method that works", { timeout: 240_000 }, async (t) => {
  const [{ client, url, sent }, hook, storage, content] = [await relay(t), await receiver(t), await receiver(t), newText()];
  const all = async (pages, field) => {
    const values = [];
    for await (const item of pages) values.push(item[field]);
    return values;
  };
  const policy = await client.setPolicy("node-all", { sanitize: ["metadata"], hold_secs: 600 });
  assert.deepEqual([await client.getPolicy("node-all"), (await client.policies()).find(({ name }) => name === "node-all")], [policy, policy]);
  assert.ok((await client.types()).some(({ type }) => type === "image/png"));
  const { pathname, search } = new URL((await client.createUpload({ policy: "node-all", subject: "c & d", webhook_url: hook.url })).upload_url);
  const { scan_id } = await client.upload(url + pathname + search, content);
  assert.deepEqual(await client.wait(scan_id), await client.getScan(scan_id));
  for (const bytes of [await client.heldFile(scan_id), await client.sanitized(scan_id)]) assert.deepEqual(Buffer.from(bytes), content);
  assert.equal((await client.report(scan_id)).subject, "c & d");
  await hook.first;
  await client.redeliver(scan_id);
  assert.equal((await client.forward(scan_id, { forward_url: storage.url })).forwarded, true);
  assert.deepEqual(storage.requests[0].body, content);

  const endpoint = await client.setEndpoint("node-all", { url: hook.url, events: ["scan.threat_found"] });
  assert.deepEqual([await client.getEndpoint("node-all"), await client.endpoints()], [endpoint, [endpoint]]);
  await client.deleteEndpoint("node-all");
  assert.equal((await client.review(scan_id, "block", { note: "Spam" })).publishable, false);
  const { decision_id } = await client.decide("block", { sha256: fileHash(newText()) });
  assert.deepEqual(await all(client.decisions({ limit: 1 }), "note"), [null, "Spam"]);
  await client.deleteDecision(decision_id);
  assert.equal((await client.undoReview(scan_id)).publishable, true);
  let rescan = await client.startRescan({ subject: "c & d", threat_found: false });
  do rescan = await client.getRescan(rescan.rescan_id);
  while (rescan.status === "running");
  assert.equal(rescan.scanned, 1);

  const ids = [scan_id];
  while (ids.length < 3) ids.unshift((await client.scan(newText(), { subject: "c & d" })).scan_id);
  assert.deepEqual(await all(client.scans({ subject: "c & d", threat_found: false, limit: 2 }), "scan_id"), ids);
  await client.deleteScan(scan_id);
  assert.equal(await client.erase("c & d"), 2);
  await client.deletePolicy("node-all");
  assert.equal((await client.usage()).plan, "pro");

  const requests = Buffer.concat(sent).toString();
  assert.doesNotMatch(requests.split("PUT /v1/upload/")[1].split("\r\n\r\n")[0], /x-api-key/);
  for (const [path, methods] of Object.entries((await api("/openapi.json")).paths).filter(([path]) => path.startsWith("/v1/"))) {
    for (const method of Object.keys(methods).filter((method) => method !== "options")) {
      const line = new RegExp(`${method.toUpperCase()} ${path.replace(/{\w+}/g, "[^/? ]+")}[? ]`);
      assert.ok(line.test(requests), `The client lacks ${method} ${path}`);
    }
  }
});
