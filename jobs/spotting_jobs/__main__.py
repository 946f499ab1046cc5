from spotting_jobs.cli import main

main()
