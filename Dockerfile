# One image for the three programs and the command line; the chart picks the command.
#
#   docker build -t <your registry>/rabbet:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY certs certs
COPY deploy deploy
COPY examples examples
COPY extender extender
COPY provisioner provisioner
COPY rabbet rabbet
COPY webhook webhook
# The environment gets no pip of its own: nothing installs anything at run time.
RUN python -m venv --without-pip /opt/rabbet
RUN python -m pip --python /opt/rabbet/bin/python install --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/rabbet /opt/rabbet
ENV PATH=/opt/rabbet/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 HOME=/tmp
USER 65532:65532
CMD ["rabbet-provisioner"]
