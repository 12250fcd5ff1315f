# Stand-ins for upstream images, for machines that reach no registry. Each runs the real server
# and takes the same variables and paths as the image that it stands for.

FROM standin/python AS python
COPY wheels /wheels
ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels

FROM standin/servers AS kafka
COPY libs /opt/kafka/libs
COPY kafka.sh /usr/local/bin/start
RUN useradd --uid 1000 appuser && install -d -o appuser /var/lib/kafka/data /opt/kafka/config
USER appuser
VOLUME /var/lib/kafka/data
CMD ["bash", "/usr/local/bin/start"]

FROM standin/servers AS postgres
COPY postgres.sh /usr/local/bin/start
ENV PATH=/usr/lib/postgresql/17/bin:$PATH PGDATA=/var/lib/postgresql/data
RUN install -d -o postgres -m 700 $PGDATA
VOLUME /var/lib/postgresql/data
STOPSIGNAL SIGINT
ENTRYPOINT ["bash", "/usr/local/bin/start"]
CMD ["postgres"]

FROM standin/servers AS prometheus
RUN install -d -o nobody /prometheus
USER nobody
ENTRYPOINT ["prometheus"]
CMD ["--config.file=/etc/prometheus/prometheus.yml", "--storage.tsdb.path=/prometheus"]
