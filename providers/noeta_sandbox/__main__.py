from noeta_sandbox.cli import main

main(prog_name="noeta-sandbox")
