"""A signer whose private key is in another process, as it would be in a KMS or an HSM.

python examples/remote_signer.py
"""

import multiprocessing
import threading
from multiprocessing.connection import Connection

from mizan import Guard, receipt_tool, receipt_v0
from mizan.signing import Ed25519Signer


def key_service(requests: Connection) -> None:
    """The key is made here, and never leaves."""
    key = Ed25519Signer.generate()
    requests.send((key.key_id, key.public_key_hex()))
    try:
        while True:
            requests.send(key.sign(requests.recv_bytes()))
    except EOFError:
        pass


class RemoteSigner:
    """For a KMS, `sign` is one request: pure Ed25519 over the bytes, with no hashing first."""

    algorithm = "Ed25519"

    def __init__(self, service: Connection) -> None:
        self._service, self._lock = service, threading.Lock()
        self.key_id, self._public_key = service.recv()

    def public_key_hex(self) -> str:
        return self._public_key

    def sign(self, message: bytes) -> str:
        with self._lock:
            self._service.send_bytes(message)
            return self._service.recv()


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(
        target=key_service, args=(theirs,), daemon=True
    ).start()
    theirs.close()
    signer = RemoteSigner(ours)
    guard = Guard({"default": "allow"}, signer=signer)

    @receipt_tool(guard=guard)
    def refund(amount: int) -> str:
        return "done"

    refund(20)
    print(receipt_v0.verify(refund.last_receipt, public_key=signer.public_key_hex()))
    print(guard.checkpoint())
