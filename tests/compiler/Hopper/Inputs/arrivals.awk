# Counts the arrivals in PTX that follow an access to shared memory with no barrier in between.
/(ld|st)\.shared|(ld|st)matrix/ { touched = 1 }
/bar\.warp\.sync|bar(rier)?\.sync/ { touched = 0 }
/ mbarrier\.arrive\.shared/ { arrivals++; unordered += touched }
END { printf "%d arrivals, %d unordered\n", arrivals, unordered }
