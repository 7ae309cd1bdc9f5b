"""The parts of `scripts/bench versus`. `rows` says what is measured, and `engines` on what."""
