#!/bin/sh
# Lets one test program be several targets.
exec "$@"
