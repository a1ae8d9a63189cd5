# Draws the figures that `scripts/compare sizes` left in `folder`.
set terminal svg size 980,720 font "sans,12" background "white"
set multiplot layout 2,2
set logscale x 2
set logscale y
set xrange [8:2**24]
set xtics ("8 B" 8, "256 B" 256, "4 KiB" 4096, "64 KiB" 65536, "1 MiB" 2**20, "16 MiB" 2**24)
set grid
set style data linespoints
set linetype 1 linecolor "#c0392b" linewidth 2 pointtype 7 pointsize 0.4
set linetype 2 linecolor "#2471a3" pointtype 5 pointsize 0.4
set linetype 3 linecolor "#1e8449" pointtype 9 pointsize 0.4

do for [transport = 0:1] {
    name = transport ? "TCP on loopback" : "Shared memory"
    first = 2 + 3 * transport
    do for [work in "latency bandwidth"] {
        set title name.": ".work
        set ylabel (work eq "latency" ? "µs one way (lower is better)" : "GB/s (higher is better)")
        set key left top
        file = folder."/".work.".dat"
        plot file using 1:(column(first)) title "ringfab", \
            file using 1:(column(first + 1)) title "libfabric", \
            file using 1:(column(first + 2)) title "UCX"
    }
}
unset multiplot
