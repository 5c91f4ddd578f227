"""Mail and webhooks about one's own jobs."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from aiosmtpd.controller import Controller
from harness import PYTHON, eventually, kill


@pytest.fixture
def post(user, free_address):
    """A mail server and a web server on loopback, and a cluster that may use them."""
    post = SimpleNamespace(mails=[], calls=[], is_down=False, refused=0)

    class Mailbox:
        async def handle_DATA(self, server, session, envelope):
            if post.is_down:
                post.refused += 1
                return "451 try again later"
            post.mails.append(
                (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
            )
            return "250 OK"

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            post.calls.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(204)
            self.end_headers()

    mail = Controller(Mailbox(), hostname="127.0.0.1", port=int(free_address.split(":")[1]))
    mail.start()
    with HTTPServer(("127.0.0.1", 0), Hook) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        post.host = f"127.0.0.1:{web.server_port}"
        config = f"""notify: {{smtp: '{free_address}', from: muster@example.org, mail_domain: example.org,
            webhook_hosts: ['{post.host}']}}"""
        post.cluster = user.json("up", "--config", user.write("s.yaml", config))
        yield post
        web.shutdown()
    mail.stop()


def test_a_failure_arrives_with_its_verdict_by_mail_and_webhook(user, post):
    user(
        "notify",
        "set",
        "--mail",
        "me@example.org",
        "--webhook",
        f"http://{post.host}/hook",
        "--events",
        "fail",
    )
    kill(post.cluster["scheduler"]["pid"])
    user("up")
    assert user.query("notify", "show")["events"] == ["fail"]
    user.run(sh="true")
    user.run("--notify", "none", sh="false", status=1)
    user("run", "-J", "größe <b>", "--", PYTHON, "-c", "import absent_module", status=1)
    eventually(lambda: post.mails and post.calls)
    [(recipients, mail)], [(path, call)] = post.mails, post.calls
    assert (recipients, mail["From"].addresses[0].addr_spec) == (["me@example.org"], "muster@example.org")
    assert "größe <b>" in mail["Subject"]
    assert "absent_module" in mail.get_content()
    assert (path, call["event"], call["job"]) == ("/hook", "job_failed", "3")
    assert user.json("show", 3)["failure"]["advice"] in call["verdict"]
    assert "&lt;b&gt;" in call["text"]
    user("notify", "test")
    assert (len(post.mails), len(post.calls)) == (2, 2)


def test_slurms_options_choose_the_events_and_an_array_is_one_job(user, post):
    user.sbatch("--wait", "--mail-type=BEGIN,END", "--mail-user=lab", sh="true")
    eventually(lambda: len(post.mails) == 2)
    assert [recipients for recipients, _ in post.mails] == [["lab@example.org"]] * 2
    user.sbatch("--wait", "--array=1-5", "--mail-type=END", "--mail-user=array@example.org", sh="true")
    user.run("--notify", "end", "--notify-to", "last@example.org", sh="true")
    eventually(lambda: post.mails[-1][0] == ["last@example.org"])
    assert [recipients for recipients, _ in post.mails[2:]] == [["array@example.org"], ["last@example.org"]]


def test_a_message_that_has_not_arrived_outlives_the_scheduler(user, post):
    post.is_down = True
    user.run("--notify", "end", sh="true")
    eventually(lambda: post.refused)
    # Its answer follows a commit, which the message's record then precedes.
    user.submit("--hold", sh="true")
    kill(post.cluster["scheduler"]["pid"])
    post.is_down = False
    user("up")
    eventually(lambda: post.mails)
    assert "Job 1 " in post.mails[0][1]["Subject"]


def test_only_allowed_hosts_and_plain_addresses_are_taken(user, post):
    for url in [
        "http://127.0.0.1:1/",
        f"http://{post.host}@127.0.0.1:1/",
        f"http://{post.host}0/",
        "file:///etc/passwd",
    ]:
        assert user("notify", "set", "--webhook", url, status=None).returncode != 0
    for address in ["a@b\nBcc: c@d", "a@b, c@d"]:
        assert "is no mail address" in user("notify", "set", "--mail", address, status=2).stderr
    assert "did you mean 'fail'" in user("submit", "--notify", "fial", "--", "true", status=2).stderr
    assert user.query("notify", "show")["webhook"] == ""


def test_a_job_that_asks_for_what_cannot_be_sent_is_told(muster):
    assert "warning" in muster("submit", "--notify", "end", "--", "true").stderr
    assert "error" in muster("notify", "test", status=None).stderr
