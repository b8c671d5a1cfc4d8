"""`Guard` and the pipeline that takes a call from decision to receipt."""
