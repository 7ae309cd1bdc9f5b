#!/bin/sh
# Stands in for a writer who is careless until told what is wrong.
case ${BYWAY_REJECTED-} in
*version*) echo "Version 2.0 starts faster." ;;
*) echo "It starts faster." ;;
esac
