def read_invoice(name):
    with open(f"/srv/invoices/{name}") as file:
        return file.read()
