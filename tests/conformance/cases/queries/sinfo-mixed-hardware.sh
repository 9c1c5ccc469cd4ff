# sinfo shows the least of differing sizes with a +, keeps them apart with -e, and counts a node once.
#conf NodeName=dgx[01-04] NodeAddr=127.0.0.[11-14] Port=[7001-7004] Features=a,b Weight=3
#conf NodeName=a-much-longer-name NodeAddr=127.0.0.21 Port=7011 RealMemory=8000 CoresPerSocket=4
#conf PartitionName=everything-there-is Nodes=ALL DefaultTime=30 MinNodes=1 MaxNodes=2 PriorityTier=5
sinfo
sinfo -s
sinfo -N -p everything-there-is
for format in '%N %c %m %w %z' '%D %C %F' '%f %D' '%R %L %s %p %g %r'; do sinfo -o "$format" | sort; done
sinfo -e -S m -o '%N %c %m'
