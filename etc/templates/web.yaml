heat_template_version: 2018-08-31
description: A web server with a floating IP and a database server, on a network of their own.

parameters:
  image: {type: string, default: debian-13}
  flavor: {type: string, default: small}
  public_network: {type: string, description: An external network that exists already.}

resources:
  net:
    type: OS::Neutron::Net
  subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: net}
      cidr: 10.20.0.0/24
  address:
    type: OS::Neutron::FloatingIP
    properties:
      floating_network: {get_param: public_network}
  web:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      networks:
        - subnet: {get_resource: subnet}
          floating_ip: {get_resource: address}
  db_port:
    type: OS::Neutron::Port
    properties:
      network: {get_resource: net}
      fixed_ips: [{ip_address: 10.20.0.10}]
  db:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      networks:
        - port: {get_resource: db_port}
  db_volume:
    type: OS::Cinder::Volume
    properties: {size: 10}

outputs:
  url:
    value:
      list_join: ["", ["http://", {get_attr: [address, floating_ip_address]}, /]]
