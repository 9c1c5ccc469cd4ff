"""Signing in through an OpenID Connect provider."""

import os

from common import ALICE, SITE, Visitor


def come_back(visitor, subject):
    """The address to which the provider sends the browser."""
    form = visitor.get(f"{SITE}/sign-in/oidc")
    assert form.url.startswith(os.environ["ISSUER"]), form.url
    return visitor.post(form.url, data={"sub": subject}, allow_redirects=False).headers["Location"]


def problem(visitor):
    visitor.call("/sluice/v1/session", status=401)
    return visitor.call("/sign-in/ways")["problem"]


for subject, claims in {
    "1": {"preferred_username": ALICE, "groups": ["admins"]},
    "2": {"preferred_username": "stranger"},
    "3": {"preferred_username": "root"},
}.items():
    Visitor().put(f"{os.environ['ISSUER']}/users/{subject}", json=claims).raise_for_status()

alice, other = Visitor(), Visitor()
callback = come_back(alice, "1")
other.get(callback)
assert "not begun in this browser" in problem(other)
alice.get(callback)
session = alice.session()
assert (session["user"], session["role"]) == (ALICE, "admin"), session

for subject, words in [("2", "has no user stranger"), ("3", "only with `sluice web link`")]:
    other.get(come_back(other, subject))
    assert words in problem(other)
