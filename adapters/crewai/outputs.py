"""The receipts of a finished kickoff.

They are stored outside the output object, because an output that a tool returns or that a Flow
puts in a prompt is serialized for a model.
"""

import weakref

from crewai.types.streaming import CrewStreamingOutput

from mizan.receipt.document import Document

_receipts_by_owner_id: dict[int, list[Document]] = {}


def attach_receipts(owner: object, documents: list[Document]) -> None:
    """Associate `documents` with `owner` until `owner` is garbage collected."""
    if id(owner) not in _receipts_by_owner_id:
        try:
            weakref.finalize(owner, _receipts_by_owner_id.pop, id(owner), None).atexit = False
        except TypeError:  # a Flow or callback may return a str or dict
            return
    _receipts_by_owner_id[id(owner)] = documents


def receipts(output: object) -> list[Document]:
    """Return the receipts of a kickoff, oldest first.

    Args:
        output: A crew's output, a list of outputs or a consumed stream. A protected crew gives the
            receipts of its last kickoff, even if that raised. Under `install`, so does any crew or
            Flow.

    Returns:
        The receipts as dicts. The list is empty for any other object, such as a copied output.
    """
    if isinstance(output, CrewStreamingOutput):
        output = output.results
    owners = output if isinstance(output, list) else [output]
    receipts_by_id = {
        receipt["receipt_id"]: receipt
        for owner in owners
        for receipt in _receipts_by_owner_id.get(id(owner), ())
    }
    return list(receipts_by_id.values())
