# What sbcast keeps of a file, where it puts libraries, and what it refuses.
salloc -Q --no-shell -w dgx01
seq 200000 >data
chmod 666 data
touch -d 2001-02-03 data
sbcast -j1 --compress --size=4k data plain && cmp data plain && stat -c %a plain
[[ plain -nt data ]] && echo "a new time"
SBCAST_PRESERVE=1 sbcast -j1 data kept && date -r kept +%F
echo new >small
ln -s plain link
sbcast -j1 -f small link && cat plain
sbcast -j1 --send-libs --exclude=none /bin/sh shell && ls shell_libs | grep -c '^libc\.so'
sbcast -j1 --send-libs /bin/sh other && ls other_libs | wc -l
sbcast -j1 small kept 2>&1 | grep -o 'File exists'
sbcast -j1 small /nowhere/small 2>&1 | grep -o 'No such file or directory'
fails sbcast -j1 small folder/
fails sbcast -j1 missing copy
fails sbcast -j1 -w dgx02 small copy
fails sbcast -j1.5 small copy
fails as user1 sbcast -j1 small copy
as user1 salloc -Q -w 'dgx[02-03]' sbcast -w dgx03 small theirs && stat -c %U theirs
