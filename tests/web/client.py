"""slurmrestd's routes, through a client that was generated from slurmrestd's own document."""

import os
from pathlib import Path

import slurmrestapi as rest
from common import ALICE, BOB, SITE, Visitor, eventually, run, state, token

connection = rest.ApiClient(rest.Configuration(host=SITE, api_key={"user": ALICE, "token": token(ALICE)}))
slurm, history = rest.SlurmApi(connection), rest.SlurmdbApi(connection)

job = rest.V0044JobDescMsg(
    name="--wrap=x",
    script='#!/bin/sh\necho "$USER $GREETING $CUDA_VISIBLE_DEVICES"; sleep 600',
    environment=["PATH=/usr/bin:/bin", "GREETING=a, b", f"USER={ALICE}"],
    current_working_directory=os.getcwd(),
    standard_output="said",
    tres_per_node="gres/gpu:2",
    time_limit=rest.V0044Uint32NoValStruct(set=True, number=5),
)
job = str(slurm.slurm_v0044_post_job_submit(rest.V0044JobSubmitReq(job=job)).job_id)
assert eventually(lambda: Path("said").exists() and Path("said").read_text()) == f"{ALICE} a, b 0,1\n"

[shown] = slurm.slurm_v0044_get_job(job).jobs
assert (shown.name, shown.user_name, shown.job_state, shown.time_limit.number) == (
    "--wrap=x",
    ALICE,
    ["RUNNING"],
    5,
)
assert [str(own.job_id) for own in slurm.slurm_v0044_get_jobs().jobs] == [job]
assert [own.name for own in slurm.slurm_v0044_get_nodes().nodes] == ["n1", "n2"]
assert [own.name for own in slurm.slurm_v0044_get_partitions().partitions] == ["main"]
for version in range(41, 45):
    for listing in ["jobs", "nodes", "partitions", "shares", "diag"]:
        assert not getattr(slurm, f"slurm_v00{version}_get_{listing}")().errors
assert slurm.slurm_v0044_get_ping().pings[0].responding
assert slurm.slurm_v0044_get_diag().statistics.jobs_submitted == 1

bob = Visitor(token(BOB))
bob.call(f"/slurm/v0.0.44/job/{job}", status=403, method="DELETE")
for unknown in ["job/999", "node/none", "partition/none"]:
    assert bob.call(f"/slurm/v0.0.44/{unknown}", status=404)["errors"]
bob.headers["X-SLURM-USER-NAME"] = ALICE
bob.call("/slurm/v0.0.44/ping", status=401)
Visitor().call("/slurm/v0.0.44/ping", status=401)
assert ALICE in run(f"sluice audit --refused -u {BOB} | grep 'Act as'")

slurm.slurm_v0044_delete_job(job)
eventually(lambda: state(job) == "CANCELLED")
eventually(lambda: [own.state.current for own in history.slurmdb_v0044_get_jobs().jobs] == [["CANCELLED"]])

brief = Visitor(token(ALICE, "lifespan=1"))
eventually(lambda: brief.get(f"{SITE}/slurm/v0.0.44/ping").status_code == 401)
revoked = Visitor(token(BOB))
revoked.call("/slurm/v0.0.44/ping")
run("sluice tokens revoke all", BOB)
revoked.call("/slurm/v0.0.44/ping", status=401)
