"""The programs `delegate`, `gather` and `byway`: parse, call, print."""
