#!/bin/sh
# watched.sh REPORT COMMAND...: run inside `unshare --net`. Gives the namespace a default route that leads nowhere,
# and writes each address that the command listened on, and the packets that it tried to send, to REPORT.
set -e
report=$1
shift
sysctl -qw net.ipv6.conf.default.disable_ipv6=1
ip link add out type veth peer name sink
ip address add 192.0.2.2/24 dev out
for link in lo out sink; do ip link set $link up; done
ip route add default via 192.0.2.1
(while :; do ss -Hltn | awk '{print "listens", $4}'; sleep 0.5; done) >"$report" 2>/dev/null &
watcher=$!
status=0
"$@" || status=$?
kill $watcher
awk '$1 == "out:" {print "packets", $11}' /proc/net/dev >"$report.sent"
exit $status
