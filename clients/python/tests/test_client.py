"""Needs a running server: scripts/test-clients names the environment."""

import hashlib
import io
import json
import os
import queue
import re
import select
import socket
import socketserver
import ssl
import tempfile
import threading
import unittest
import uuid
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock

import httpx
from standardwebhooks import Webhook

from cordon_client import Cordon, CordonError, CordonTimeout, WebhookVerificationError, verify_webhook

URL = httpx.URL(os.environ["CORDON_URL"])
SECRET = os.environ["CORDON_WEBHOOK_SECRET"]
TRUST = ssl.create_default_context(cafile=os.environ["CORDON_CA_FILE"])
# In pieces, so that no scanner quarantines this file.
EICAR = b"EICAR".join([rb"X5O!P%@AP[4\PZX54(P^)7CC)7}$", b"-STANDARD-ANTIVIRUS-TEST-FILE!$H+H*"])


def new_text():
    return f"Harmless text {uuid.uuid4()}\n".encode()


def file_hash(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


def api(method, path, **body):
    headers = {"x-api-key": os.environ["CORDON_API_KEY"]}
    reply = httpx.request(method, URL.join(path), headers=headers, verify=TRUST, timeout=120, **body)
    return reply.raise_for_status().json()


class ClientTest(unittest.TestCase):
    def setUp(self):
        self.cordon = self.client()

    def client(self, *args, **options):
        client = Cordon(*args, **options)
        self.addCleanup(client.close)
        return client

    def serve(self, server, scheme):
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        return "{}://{}:{}".format(scheme, *server.server_address)

    def receiver(self, *replies, tls=True, host="127.0.0.1"):
        """Gives each (status, headers, body) in turn, and the last from then on."""
        replies, requests = list(replies or [(200, {}, b"")]), queue.Queue()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                requests.put((self.headers, self.rfile.read(int(self.headers.get("content-length", 0)))))
                status, headers, body = replies.pop(0) if len(replies) > 1 else replies[0]
                self.send_response(status)
                for name, value in {**headers, "content-length": len(body)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_PUT = do_POST

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer((host, 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(os.environ["RECEIVER_CERT_FILE"], os.environ["RECEIVER_KEY_FILE"])
            server.socket = context.wrap_socket(server.socket, server_side=True)
        return self.serve(server, "https" if tls else "http"), requests

    def relay(self, cut_first_reply=False):
        """Takes plain TCP to the server's TLS, so that it can tell a reply from the handshake."""
        sent, cut = bytearray(), []

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with TRUST.wrap_socket(socket.create_connection((URL.host, URL.port)), server_hostname=URL.host) as up:
                    while True:
                        if self.request in select.select([self.request, up], [], [])[0]:
                            if not (data := self.request.recv(65536)):
                                return
                            sent.extend(data)
                            up.sendall(data)
                            continue
                        up.setblocking(False)
                        try:
                            data = up.recv(65536)
                        except ssl.SSLWantReadError:  # Only a session ticket
                            continue
                        finally:
                            up.setblocking(True)
                        if not data or (cut_first_reply and not cut):
                            cut.append(data)
                            return
                        self.request.sendall(data)

        return self.serve(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler), "http"), sent

    def refusal(self, call, *args, **options):
        with self.assertRaises(CordonError) as caught:
            call(*args, **options)
        return caught.exception

    def test_a_clean_path_gives_the_whole_scan_even_from_the_cache(self):
        content = new_text()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "notes.txt")
            path.write_bytes(content)
            scans = [self.cordon.scan(path), self.cordon.scan(str(path))]
        for scan in scans:
            self.assertEqual((scan["verdict"], scan["file_hash"]), ("clean", file_hash(content)))
            self.assertEqual(self.cordon.report(scan["scan_id"])["file"]["name"], "notes.txt")
        self.assertNotEqual(scans[0]["scan_id"], scans[1]["scan_id"])

    def test_infected(self):
        scan = self.cordon.scan(EICAR)
        self.assertEqual(scan["verdict"], "infected")
        self.assertIn("eicar", scan["virus"]["signature"].lower())

    def test_any_bytes_are_sent_as_they_are(self):
        for file in (bytearray(EICAR), memoryview(b"ab" + EICAR)[2:]):
            self.assertEqual(self.cordon.scan(file)["file_hash"], file_hash(EICAR))

    def test_a_misspelt_option_or_what_is_no_file_is_refused_unsent(self):
        url, sent = self.relay()
        cordon = self.client(url)
        for call, *args in ((cordon.scan, EICAR), (cordon.scan_url, "https://a.test"), (cordon.create_upload,)):
            with self.assertRaisesRegex(TypeError, "'polcy'"):
                call(*args, polcy="avatars")
        for file in (None, {}, [EICAR], io.StringIO("text")):
            with self.assertRaises(TypeError):
                cordon.scan(file)
        self.assertEqual(sent, b"")

    def test_options_reach_the_server(self):
        api("PUT", "/v1/policies/python-tiny", json={"max_bytes": 5})
        url, sent = self.relay()
        cordon = self.client(url)
        options = {"scan_types": ["virus"], "metadata": {"user": 7}, "hold_secs": 600, "subject": "user-7"}
        scan = cordon.scan(new_text(), policy="python-tiny", file_name="née.txt", **options)
        report = cordon.report(scan["scan_id"])
        self.assertEqual((scan["verdict"], report["file"]["name"]), ("blocked", "née.txt"))
        self.assertEqual((report["scan_types"], report["metadata"]), (["virus"], {"user": 7}))
        self.assertTrue(report["held_until"])
        self.assertIn(b'name="subject"\r\n\r\nuser-7\r\n', sent)

    def test_a_file_is_fetched_and_forwarded(self):
        content = new_text()
        source, fetches = self.receiver((200, {}, content))
        destination, puts = self.receiver()
        scan = self.cordon.scan_url(source, file_headers={"x-token": "abc"}, forward_url=destination)
        self.assertEqual((scan["verdict"], scan["forwarded"]), ("clean", True))
        self.assertEqual(fetches.get_nowait()[0]["x-token"], "abc")
        self.assertEqual(puts.get_nowait()[1], content)

    def test_a_failed_fetch_ends_the_wait(self):
        scan = self.cordon.scan_url(self.receiver((404, {}, b""))[0])
        self.assertEqual(scan["status"], "failed")
        self.assertEqual(self.cordon.report(scan["scan_id"])["failure"]["reason"], "fetch_failed")

    def test_an_upload_url_times_out_until_it_is_used(self):
        url, webhooks = self.receiver()
        upload = self.cordon.create_upload(webhook_url=url)
        error = self.refusal(self.cordon.wait, upload["scan_id"], timeout=0.2)
        self.assertIsInstance(error, CordonTimeout)
        self.assertEqual(error.scan_id, upload["scan_id"])
        httpx.put(upload["upload_url"], content=EICAR, verify=TRUST, timeout=120).raise_for_status()
        self.assertEqual(self.cordon.wait(upload["scan_id"])["verdict"], "infected")
        self.assertEqual(json.loads(webhooks.get(timeout=120)[1])["verdict"], "infected")

    def test_a_lost_reply_costs_one_scan(self):
        content, used = new_text(), api("GET", "/v1/usage")["scans_used"]
        url, sent = self.relay(cut_first_reply=True)
        scan = self.client(url).scan(io.BytesIO(content))
        self.assertEqual(sent.count(content), 2)
        listed = api("GET", "/v1/scans", params={"file_hash": file_hash(content)})["scans"]
        self.assertEqual([each["scan_id"] for each in listed], [scan["scan_id"]])
        self.assertEqual(api("GET", "/v1/usage")["scans_used"], used + 1)

    def test_a_400_is_not_retried(self):
        url, sent = self.relay()
        error = self.refusal(self.client(url).scan, new_text(), webhook_url="not a url")
        self.assertEqual((error.status, error.message), (400, "webhook_url must be an HTTPS URL"))
        self.assertEqual(sent.count(b"POST /v1/scan"), 1)

    def test_passing_faults_are_retried_with_one_key_up_to_the_limit(self):
        url, requests = self.receiver((503, {"retry-after": 7}, b""), (408, {}, b""), (502, {}, b"<html>"), tls=False)
        with mock.patch("time.sleep") as sleep:
            error = self.refusal(self.client(url, retries=3).scan, new_text())
        self.assertEqual((error.status, requests.qsize()), (502, 4))
        self.assertEqual(len({headers["idempotency-key"] for headers, _ in requests.queue}), 1)
        self.assertGreaterEqual(sleep.call_args_list[0].args[0], 7)

    def test_a_sanitized_copy_is_fetched_unless_there_are_reasons(self):
        api("PUT", "/v1/policies/safe", json={"sanitize": ["active_content"]})
        scan = self.cordon.scan(b"a,b\n=1+1,\xe9\n", policy="safe")
        self.assertEqual(scan["sanitized"]["removed"], ["formulas"])
        self.assertEqual(self.cordon.sanitized(scan["scan_id"]), b"a,b\n'=1+1,\xe9\n")
        refused = self.cordon.scan(EICAR, policy="safe")
        self.assertEqual(refused["reasons"][0]["code"], "virus")
        self.assertEqual(self.refusal(self.cordon.sanitized, refused["scan_id"]).status, 409)

    def test_every_route_of_the_api_has_a_method_that_works(self):
        url, sent = self.relay()
        cordon, (receiver, received), content = self.client(url), self.receiver(), new_text()
        policy = cordon.set_policy("python-all", {"sanitize": ["metadata"], "hold_secs": 600})
        self.assertEqual(cordon.get_policy("python-all"), policy)
        self.assertIn(policy, cordon.policies())
        self.assertIn("image/png", [known["type"] for known in cordon.types()])
        upload = cordon.create_upload(policy="python-all", subject="a & b", webhook_url=receiver)
        scan_id = cordon.upload(url + httpx.URL(upload["upload_url"]).raw_path.decode(), content)["scan_id"]
        self.assertEqual(cordon.wait(scan_id), cordon.get_scan(scan_id))
        self.assertEqual((cordon.held_file(scan_id), cordon.sanitized(scan_id)), (content, content))
        self.assertEqual(cordon.report(scan_id)["subject"], "a & b")
        first = received.get(timeout=120)[1]
        cordon.redeliver(scan_id)
        self.assertEqual(received.get(timeout=120)[1], first)
        storage, puts = self.receiver()
        self.assertTrue(cordon.forward(scan_id, forward_url=storage)["forwarded"])
        self.assertEqual(puts.get_nowait()[1], content)

        endpoint = cordon.set_endpoint("python-all", {"url": receiver, "events": ["scan.threat_found"]})
        self.assertEqual((cordon.get_endpoint("python-all"), cordon.endpoints()), (endpoint, [endpoint]))
        cordon.delete_endpoint("python-all")
        self.assertFalse(cordon.review(scan_id, "block", note="Spam")["publishable"])
        decision = cordon.decide("block", sha256=file_hash(new_text()))
        self.assertEqual([each["note"] for each in cordon.decisions(limit=1)], [None, "Spam"])
        cordon.delete_decision(decision["decision_id"])
        self.assertTrue(cordon.undo_review(scan_id)["publishable"])
        rescan = cordon.start_rescan(subject="a & b", threat_found=False)
        while rescan["status"] == "running":
            rescan = cordon.get_rescan(rescan["rescan_id"])
        self.assertEqual(cordon.get_rescan(rescan["rescan_id"])["scanned"], 1)

        newer = [cordon.scan(new_text(), subject="a & b")["scan_id"] for _ in range(2)]
        listed = cordon.scans(subject="a & b", threat_found=False, limit=2)
        self.assertEqual([each["scan_id"] for each in listed], [*reversed(newer), scan_id])
        cordon.delete_scan(scan_id)
        self.assertEqual(cordon.erase("a & b"), 2)
        cordon.delete_policy("python-all")
        self.assertEqual(cordon.usage()["plan"], "pro")

        self.assertNotIn(b"x-api-key", sent.split(b"PUT /v1/upload/")[1].split(b"\r\n\r\n")[0])
        for path, methods in api("GET", "/openapi.json")["paths"].items():
            for method in methods.keys() - {"options"} if path.startswith("/v1/") else ():
                line = "{} {}[? ]".format(method.upper(), re.sub(r"{\w+}", "[^/? ]+", path))
                self.assertTrue(re.search(line.encode(), sent), f"The client lacks {method} {path}")

    def test_a_redirect_is_not_followed(self):
        elsewhere, requests = self.receiver(tls=False)
        url, _ = self.receiver((307, {"location": elsewhere}, b""), tls=False)
        self.assertEqual(self.refusal(self.client(url).report, "scn_1").status, 307)
        self.assertTrue(requests.empty())

    def test_a_certificate_error_is_not_retried(self):
        url, _ = self.receiver(host="127.0.0.2")  # Not the certificate's address
        with mock.patch("time.sleep") as sleep:
            self.assertIn("CERTIFICATE_VERIFY_FAILED", self.refusal(self.client(url).scan, new_text()).message)
        sleep.assert_not_called()

    def test_a_file_that_cannot_be_sent_twice_is_refused(self):
        reader, writer = os.pipe()
        os.close(writer)
        with open(reader, "rb") as pipe, self.assertRaisesRegex(ValueError, "seekable"):
            self.cordon.scan(pipe)

    def test_a_real_webhook_verifies_unless_it_is_tampered_with_or_stale(self):
        url, webhooks = self.receiver()
        scan = self.cordon.scan(EICAR, webhook_url=url, metadata={"user": 7})
        headers, body = webhooks.get(timeout=120)
        event = verify_webhook(body, headers, SECRET)
        self.assertEqual((event["event"], event["scan_id"]), ("scan.complete", scan["scan_id"]))
        self.assertEqual((event["verdict"], event["metadata"]), ("infected", {"user": 7}))

        upper = {name.upper(): value for name, value in headers.items()}
        rotated = {**upper, "WEBHOOK-SIGNATURE": "v1,b2xk " + headers["webhook-signature"]}
        self.assertEqual(verify_webhook(body, rotated, SECRET), event)

        with self.assertRaisesRegex(WebhookVerificationError, "signature"):
            verify_webhook(body.replace(b"infected", b"clean"), headers, SECRET)
        then = datetime.now(timezone.utc) - timedelta(hours=1)
        signature = Webhook(SECRET).sign(headers["webhook-id"], then, body)
        stale = {**upper, "WEBHOOK-TIMESTAMP": str(int(then.timestamp())), "WEBHOOK-SIGNATURE": signature}
        with self.assertRaisesRegex(WebhookVerificationError, "too old"):
            verify_webhook(body, stale, SECRET)
