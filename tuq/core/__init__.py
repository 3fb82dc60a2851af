"""What every folder uses: checks, pytrees, atomic files, blocks of rows, and what the platform is."""
