"""What the scripts share. Each runs as root in a cluster that an end-to-end test has started."""

import os
import subprocess
import time

import requests

SITE = os.environ["SITE"]
ALICE, BOB, ADMIN, OPERATOR, LEAD, VIEWER = "daemon", "nobody", "games", "bin", "sys", "visitor"


def run(script, user=None):
    done = subprocess.run(["bash", "-ec", script], user=user, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{script}: {done.stderr}"
    return done.stdout.strip()


def eventually(ask):
    deadline = time.monotonic() + 90
    while not (answer := ask()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return answer


def state(job):
    return run(f"squeue -h -t all -j {job} -o %T")


def token(user, more=""):
    return run(f"scontrol token username={user} {more}").removeprefix("SLURM_JWT=")


class Visitor(requests.Session):
    """A client of the API, with a token or with the cookie of a sign-in."""

    def __init__(self, secret=None):
        super().__init__()
        self.trust_env = False
        if secret:
            self.headers["X-SLURM-USER-TOKEN"] = secret

    def call(self, path, body=None, status=200, method=None):
        reply = self.request(method or ("GET" if body is None else "POST"), SITE + path, json=body)
        assert reply.status_code == status, f"{path}: {reply.status_code} {reply.text}"
        return reply.json()

    def sign_in(self, user, password=None, status=200):
        self.headers["X-Sluice-CSRF"] = "none"
        password = f"{user}-password" if password is None else password
        self.call("/sign-in/password", {"user": user, "password": password}, status)
        return self.session() if status == 200 else None

    def session(self):
        session = self.call("/sluice/v1/session")
        self.headers["X-Sluice-CSRF"] = session["csrf"]
        return session
