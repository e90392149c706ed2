from tpuline.cli.main import main

main()
