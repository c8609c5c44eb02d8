from benchmarks.miniwob import main

main()
