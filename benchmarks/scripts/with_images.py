import sys

from chatscript import image

groups, count = map(int, sys.argv[1:])
for group in range(groups):
    for number in range(count):
        [path] = image(f"{group}.{number}", quality="low" if count > 1 else None)
        with path.open("rb") as file:
            print(file.read(604)[4:].decode())
