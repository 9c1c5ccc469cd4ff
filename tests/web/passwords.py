"""Signing in with the directory's passwords, and what each role may then do."""

from common import ALICE, BOB, LEAD, OPERATOR, VIEWER, Visitor, eventually, run, state

for user, password in [(ALICE, "wrong"), (ALICE, ""), ("dae*", "daemon-password"), ("stranger", "x")]:
    Visitor().sign_in(user, password, 401)
Visitor().sign_in("root", status=403)

alice, operator, lead, viewer = (Visitor() for _ in range(4))
assert alice.sign_in("DAEMON", "daemon-password")["user"] == ALICE
roles = [own.sign_in(name)["role"] for own, name in [(operator, OPERATOR), (lead, LEAD), (viewer, VIEWER)]]
assert roles == ["operator", "coordinator", "viewer"], roles
viewer.call("/sluice/v1/tokens", {}, 403)

run(f"sacctmgr -i add account vision,speech; sacctmgr -i add user {ALICE} account=vision")
run(f"sacctmgr -i add user {BOB} account=speech")
ours, theirs = (run("sbatch --parsable -H --wrap true", user) for user in [ALICE, BOB])
lead.call("/sluice/v1/jobs/action", {"job_id": theirs, "action": "cancel"}, 403)
lead.call("/sluice/v1/jobs/action", {"job_id": ours, "action": "cancel"})
assert [state(ours), state(theirs)] == ["CANCELLED", "PENDING"]

add = {"verb": "add", "entity": "user", "name": "lp"}
alice.call("/sluice/v1/registry", {**add, "account": "vision"}, 403)
lead.call("/sluice/v1/registry", {**add, "account": "speech"}, 403)
lead.call("/sluice/v1/registry", {**add, "account": "vision"})
settings = {"StartTime": "now+1day", "Duration": "60", "Nodes": "n1", "Users": ALICE}
operator.call("/sluice/v1/reservations", {"verb": "add", "name": "demo", "settings": settings})
assert [own["name"] for own in alice.call("/slurm/v0.0.45/reservations")["reservations"]] == ["demo"]
eventually(lambda: any("demo" in own["detail"] for own in operator.call(f"/sluice/v1/audit?user={OPERATOR}")))
alice.call("/sluice/v1/audit", status=403)
operator.call("/sluice/v1/users/offboard", {"user": BOB}, 403)

# Another site can make a browser send the cookie, and nothing else.
del operator.headers["X-Sluice-CSRF"]
operator.call("/sluice/v1/jobs/action", {"job_id": theirs, "action": "cancel"}, 403)

stolen = Visitor()
stolen.cookies = alice.cookies.copy()
alice.call("/sign-out", {})
stolen.call("/sluice/v1/session", status=401)

assert "wrong name or password" in run(f"sluice audit --refused -u {ALICE}")
