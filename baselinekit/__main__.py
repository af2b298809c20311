from baselinekit.cli import main

main()
