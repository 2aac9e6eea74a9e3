from train.config.command import main

main()
