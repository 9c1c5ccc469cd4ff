# scontrol makes, changes, shows and refuses reservations, and sinfo lists them.
export TZ=UTC
show() { scontrol -o show reservation "$1" | grep -oP "(?<!\S)($2)=\S*" | xargs; }
change() { scontrol update ReservationName=demo "${@:2}"; show demo "$1"; }
later=(StartTime=2090-01-02T03:00 Duration=90)

scontrol create reservation "${later[@]}" Nodes=dgx01 Users=user1,user2 Comment='for the demo'
scontrol create reservation ReservationName=demo "${later[@]}" NodeCnt=1 PartitionName=dev Groups=team-a \
  Flags=daily,magnetic,purge_comp=7,user_delete MaxStartDelay=5
scontrol create reservation ReservationName=firmware StartTime=2090-01-02T04:00 Duration=infinite Nodes=ALL Users=-user3 Flags=maint,ignore_jobs
scontrol show reservation
sinfo -T
scontrol --json show reservation demo | python3 -c 'import json, sys; print(json.dumps(json.load(sys.stdin)["reservations"], sort_keys=True))'

change StartTime Skip
change 'EndTime|Duration' Duration+=30
fails scontrol update ReservationName=demo NodeCnt=2
scontrol update ReservationName=firmware Duration=60
change 'Nodes|NodeCnt' NodeCnt=2
change 'Nodes|Flags' Nodes=dgx02 Flags-=daily,magnetic
change Nodes Nodes+=dgx04
change 'Users|Groups' Groups= Users=user1,user3
change Users Users-=user1

fails scontrol update ReservationName=demo Users-=user3
fails scontrol update ReservationName=demo Skip
fails scontrol update ReservationName=nosuch Duration=5
fails as user1 scontrol update ReservationName=demo Duration=5
fails as user1 scontrol delete ReservationName=demo
for words in 'Users=root' 'Nodes=dgx02' 'Nodes=dgx01 Users=root' 'Nodes=dgx09 Users=root' 'NodeCnt=4 Users=root' \
  'Nodes=dgx02 Users=nosuch' 'Nodes=dgx02 Users=user1,-user2' 'Nodes=dgx02 Users=user1 Groups=team-a' \
  'Nodes=dgx02 Accounts=nosuch' 'Nodes=dgx02 Users=root ReservationName=demo' 'Nodes=dgx02 Users=root Flags=replace' \
  'Nodes=dgx02 Users=root Flags=daily,weekly' 'Nodes=ALL Users=root Flags=part_nodes' 'NodeCnt=1 Users=root Features=nosuch'; do
  echo "$words: $(fails scontrol create reservation "${later[@]}" $words)"
done
fails scontrol create reservation StartTime=2020-01-01 Duration=60 Nodes=dgx02 Users=root
as user3 scontrol delete ReservationName=demo
scontrol show reservation demo
