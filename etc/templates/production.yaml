parameters:
  public_network: public
  flavor: medium
