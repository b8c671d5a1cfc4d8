"""Go's sumdb packages verify Mizan's checkpoints, and compute the same roots and proofs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mizan import Guard
from mizan.cli import main
from tests.helpers import plain_canonical, record

pytestmark = pytest.mark.interop

DEBIAN_GOPATH = Path("/usr/share/gocode")
SIZES = (1, 2, 3, 7, 8, 255, 256, 257, 512, 700, 1024, 1100)


def test_go_computes_same_roots_and_proofs(needs, capsys, tmp_path):
    go = needs(shutil.which("go"), "Go")
    needs((DEBIAN_GOPATH / "src/golang.org/x/mod").exists(), "golang-golang-x-mod-dev")

    def run_mizan(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    guard, inclusion, consistency = Guard(sync=False), [], []
    for size in range(1, SIZES[-1] + 1):
        record(guard, "بحث")
        if size not in SIZES:
            continue
        Path(f"note-{size}").write_text(guard.checkpoint())
        for index in {0, size // 2, size - 1}:
            disclosure = json.loads(run_mizan("disclose", index))
            inclusion.append(
                {
                    "Index": index,
                    "Note": disclosure["checkpoint"],
                    "Hashes": disclosure["inclusion"],
                }
            )
        for old_size in SIZES[: SIZES.index(size) + 1]:
            run_mizan("checkpoint", "--since", f"note-{old_size}", "--proof", "proof")
            hashes, note = Path("proof").read_text().split("\n\n", 1)
            consistency.append({"Old": old_size, "Note": note, "Hashes": hashes.split()[2:]})
    evidence = {
        "Key": run_mizan("keys", "export", "--note").strip(),
        "Leaves": [plain_canonical(receipt).decode() for receipt in guard.receipts()],
        "Inclusion": inclusion,
        "Consistency": consistency,
    }
    go_env = {
        "GOPATH": str(DEBIAN_GOPATH),
        "GO111MODULE": "off",
        "GOCACHE": str(tmp_path / "go"),
    }
    command = [go, "run", Path(__file__).with_name("tlog_check.go")]
    output = subprocess.check_output(
        command, input=json.dumps(evidence), text=True, env=os.environ | go_env
    )
    assert output.split() == ["true"] * 2 * len(inclusion + consistency)
