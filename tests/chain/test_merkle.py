import pymerkle
import pytest

from mizan.chain import merkle

LEAVES = [f"receipt {index}".encode() for index in range(40)]
HASHES = list(map(merkle.hash_leaf, LEAVES))


def get_subtree(level, position):
    return merkle.Frontier(HASHES[position << level : position + 1 << level]).compute_root()


def compute_root(size):
    return merkle.compute_merkle_root(get_subtree, size)


def corrupt_proof(proof):
    yield [*proof, HASHES[0]]
    for index in range(len(proof)):
        yield proof[:index] + proof[index + 1 :]
        yield [*proof[:index], bytes(32), *proof[index + 1 :]]


@pytest.mark.parametrize("size", range(1, 41))
def test_valid_proofs_verify_and_corrupted_proofs_fail(size):
    reference_tree = pymerkle.InmemoryTree.init_from_entries(LEAVES[:size])
    assert (
        compute_root(size)
        == merkle.Frontier(HASHES[:size]).compute_root()
        == reference_tree.get_root()
    )
    for index in range(size):
        proof = merkle.prove_inclusion(get_subtree, index, size)
        assert set(proof) == set(reference_tree.prove_inclusion(index + 1).path) - {HASHES[index]}
        assert merkle.is_included(HASHES[index], index, size, proof, compute_root(size))
        assert not merkle.is_included(HASHES[index], index + 1, size, proof, compute_root(size))
        assert not any(
            merkle.is_included(HASHES[index], index, size, corrupted, compute_root(size))
            for corrupted in corrupt_proof(proof)
        )
    for old_size in range(size + 1):
        proof, heads = (
            merkle.prove_consistency(get_subtree, old_size, size),
            (old_size, compute_root(old_size), size, compute_root(size)),
        )
        assert merkle.is_consistent(*heads, proof)
        assert not any(
            merkle.is_consistent(*heads, corrupted) for corrupted in corrupt_proof(proof)
        )
        assert not merkle.is_consistent(old_size, bytes(32), size, compute_root(size), proof)


def test_a_proof_reads_a_logarithmic_number_of_hashes():
    nodes_read = []
    size = 10**12 + 12345
    merkle.prove_inclusion(lambda *node: nodes_read.append(node) or bytes(32), size // 3, size)
    merkle.prove_consistency(lambda *node: nodes_read.append(node) or bytes(32), size // 3, size)
    assert len(nodes_read) <= 4 * size.bit_length()
