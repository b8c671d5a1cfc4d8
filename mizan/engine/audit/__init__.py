"""Operations on recorded evidence: checkpoints, disclosure, erasure and attestation."""
