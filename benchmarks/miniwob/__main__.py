import sys

from benchmarks.miniwob import SOLVERS, main

main(sys.argv[1:] or SOLVERS)
