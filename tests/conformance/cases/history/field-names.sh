# sacct takes any prefix of a field in any case, and joins the columns of several -o, then -b, then -l.
# The answer comes from Slurm 22.05.
headings() { sacct -P -j 999 "$@"; }
headings -o j,JOBN,jobidr,par,alloc,allocn,alloct,el,elapsedr,end,st,stat,su,submitl,sus,t,timelimitr,to
headings -o u,us,userc,g,gr,n,nn,no,nt,q,r,reqm,cpu,cpu%20,maxrss,maxdiskr,tresusageinmaxn,w,wo
headings -b -o user --format 'uid, account'
SACCT_FORMAT=user headings -b
headings -l
sacct -j 999 -o Submit,Elapsed,NNodes,NTasks,ReqMem,MaxRSS,Reason,QOS,WorkDir,UID,Group,Priority,TimelimitRaw
sacct -j 999 -Pp
fails sacct -o name
fails sacct -o 'jobid user'
fails sacct -o AllocGRES
