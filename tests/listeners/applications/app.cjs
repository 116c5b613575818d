// An Express application that says what it was sent, and uses what else HTTP offers.

const { createHash } = require("node:crypto");
const express = require("express");
const multer = require("multer");
const { WebSocketServer } = require("ws");

const app = express();
const hash = (bytes) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;
const reply = (response, value) => response.setHeader("Content-Type", "application/json").end(JSON.stringify(value));
let requests = 0;
let listener;

app.get("/requests", (_, response) => reply(response, requests));
app.use((_request, _response, next) => {
  requests += 1;
  next();
});
app.post("/upload", multer().any(), (request, response) => {
  const files = (request.files ?? []).map((file) => ({
    name: file.originalname,
    type: file.mimetype,
    hash: hash(file.buffer),
  }));
  reply(response, { files, fields: request.body, scans: request.get("x-cordon-scan-ids") });
});
app.all("/echo{/*rest}", express.raw({ type: () => true, limit: "64mb", inflate: false }), (request, response) => {
  const { method, originalUrl: url, headers, body = Buffer.alloc(0) } = request;
  reply(response, { method, url, headers, hash: hash(body), text: body.toString("utf8", 0, 1 << 20) });
});
app.put("/discard", (request, response) => {
  let length = 0;
  request.on("data", (chunk) => (length += chunk.length)).on("end", () => reply(response, length));
});
app.get("/sign-in", (_, response) => response.cookie("a", "1").cookie("b", "2").redirect("/home"));
app.use("/files", express.static("files"));
app.get("/events", (_, response) => {
  listener = response.type("text/event-stream");
  listener.write("data: first\n\n");
});
app.get("/end-events", (_, response) => {
  listener.end("data: last\n\n");
  response.end();
});

const server = app.listen(Number(process.argv[2]), "127.0.0.1");
new WebSocketServer({ server, path: "/socket" }).on("connection", (socket) =>
  socket.on("message", (message) => socket.send(`heard ${message}`)),
);
