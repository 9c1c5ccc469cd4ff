# sacct refuses a value it cannot read, and a window that ends before it starts.
# The answer comes from Slurm 22.05.
fails sacct -j banana
fails sacct -j 1.x
fails sacct -u nosuchuser
fails sacct -g nosuchgroup
fails sacct -S soon
fails sacct -S now -E now-1hour
fails sacct -S now+1hour
fails sacct -s RUNNING -E now-1hour
fails sacct -s COMPLETING
fails sacct -i many
fails sacct -k long
fails sacct --units=X
fails sacct --reason=NoSuchReason
fails sacct stray
sacct -n -s RESIZING,revoked
echo "status $?"
