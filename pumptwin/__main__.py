import sys

from pumptwin.cli import main

if __name__ == "__main__":
    # `python -m` puts the working folder first, where a user's controllers.py would hide our package.
    sys.path.append(sys.path.pop(0))
    main()
